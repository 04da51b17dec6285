"""A view of the options of a new bank."""

from opf_jax.options import Options, names_for


class BankRecipe(Options):
    def changed(self, *names: str) -> list[str]:
        return super().changed(*(names or names_for("bank")))
