name: bc
_library_:  # the arguments that it takes, with their defaults
  learning_rate: 0.001
  batch_size: 256
