"""The `.cellc` file, and what the readers and writers of all formats share."""
