"""The errors and the warning that ccopt raises."""


class CcoptError(Exception):
    """Base of every error that ccopt raises."""


class InputError(CcoptError, ValueError):
    """An argument or a file is not valid."""


class SampleError(InputError):
    """The samples are malformed, or too few for what was asked."""


class ModelError(InputError):
    """The model holds something that ccopt cannot reformulate."""


class SolverError(CcoptError):
    """A solver is missing, or cannot take the model or its options."""


class CcoptWarning(UserWarning):
    """The input is valid, but probably not what was meant."""
