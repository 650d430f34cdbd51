"""The reference backend: every layer and type, in numpy that reads like the formula."""
