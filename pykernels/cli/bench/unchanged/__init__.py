"""Programs that know nothing of pykernels, with and without the preload library."""
