"""Finding labelled files: folders, lists and manifests, and the names of their classes."""
