name: retrace
lambda: 1.0
cap: false
