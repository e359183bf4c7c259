"""Ready-made models, written with ccopt's public interface.

Import each from its own module, such as `ccopt.models.dispatch`, so that only the modelling
library it needs is loaded.
"""
