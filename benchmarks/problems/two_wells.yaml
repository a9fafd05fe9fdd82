name: two_wells
description: A puck starts by a shallow well of cost; the deep one lies beyond a ridge.
states: [x, y, vx, vy]
controls: [ax, ay]
dynamics: {x: vx, y: vy, vx: ax - 0.5*vx, vy: ay - 0.5*vy}
running_cost: >-
  12 - 3*exp(-(x^2 + y^2)) - 12*exp(-((x - 3)^2 + (y - 1)^2)) + 6*exp(-4*(x - 1.5)^2)
  + 0.2*(ax^2 + ay^2)
horizon: 5
start: {mean: 0, std: [0.5, 0.5, 0.3, 0.3]}
