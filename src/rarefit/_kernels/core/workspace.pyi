class Workspace: ...

class Signal:
    stop: bool
