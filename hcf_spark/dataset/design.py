"""The study design: how the trait was assigned, and which ratings may be compared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Design:
    randomized: bool = False
    paired: bool = False  # evaluators rate the same items with and without the trait
    has_strata: bool = False  # the setting `strata` is given
    has_items: bool = True  # False if the item column is absent; each rating is then an item of its own
    has_reference: bool = False

    @property
    def stratified(self) -> bool:
        """Whether ratings are compared within strata. Without `strata`, those of a paired design are its items."""
        return self.has_strata or self.paired

    @property
    def has_known_zero(self) -> bool:
        """Whether an unbiased evaluator's raw gap is zero by design, so that no peers are needed."""
        return self.randomized or (self.paired and not self.has_reference)
