from benching import fake_driver, fake_gpu, gpu, small_plan  # noqa: F401 (fixtures)
