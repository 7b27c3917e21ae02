"""Loading a language model, finding its sites, and its token rules."""

from evoker.model.language_model import Model
from evoker.model.loading import load_model
from evoker.model.sites import FINAL, Site
from evoker.model.tokens import Ids, Tokens

__all__ = ["FINAL", "Ids", "Model", "Site", "Tokens", "load_model"]
