channels: [conda-forge]
dependencies: [python=3.14, pytorch=2.10.0=cpu*, pip]
