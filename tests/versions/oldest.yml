channels: [conda-forge]
dependencies: [python=3.10, pytorch=2.0.0=cpu_generic*, numpy=1.23, pip]
