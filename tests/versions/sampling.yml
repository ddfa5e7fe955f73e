channels: [conda-forge]
dependencies: [python=3.11, pip, "pytorch=2.7.1=cpu*", "pyg-lib=0.4.0=cpu*"]
