"""How graphs run that nobody has asked to compile: those of operators, gradients, optimizers and graph breaks."""
