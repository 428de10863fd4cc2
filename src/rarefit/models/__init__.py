"""Validated data, designs, and the models fitted to them."""
