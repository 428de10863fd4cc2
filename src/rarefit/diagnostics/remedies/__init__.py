"""The ways round a zero cell, side by side. None replaces the user's fit."""
