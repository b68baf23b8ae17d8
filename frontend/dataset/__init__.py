"""`mindspore.dataset`: pipelines that read, transform and batch rows of NumPy arrays."""
