from occufrl_solvers.newton.compiled_step import compiled_step


class NewtonPath:
    of = staticmethod(compiled_step)
