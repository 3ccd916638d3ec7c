name: gae
lambda: 0.95
