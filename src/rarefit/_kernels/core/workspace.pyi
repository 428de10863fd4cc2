from typing import final

class Workspace: ...

@final
class Signal:
    stop: bool
