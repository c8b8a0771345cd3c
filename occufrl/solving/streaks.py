from occufrl.solving.compiled_step import CompiledStep as FastPath

__all__ = ["FastPath"]
