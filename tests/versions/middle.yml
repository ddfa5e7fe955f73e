channels: [conda-forge]
dependencies: [python=3.12, pytorch=2.4.*=cpu_generic*, numpy<2, pip]
