from rarefit._kernels.newton import Newton

class Explorer(Newton):
    margin: float
