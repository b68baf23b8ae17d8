"""MindSpore's file formats: checkpoints and MINDIR. Their libraries are imported when a file is first used."""
