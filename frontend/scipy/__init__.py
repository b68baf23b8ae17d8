"""`mindspore.scipy`: linear algebra and optimization, under SciPy's names and signatures."""
