"""The former home of `with_full_batches`."""

from .pairings import with_full_batches as with_full_batches
