name: wheeled
description: Six wheeled robots cross a circle to its far side without touching.
agents:
  count: 6
  constants:
    gx: [-4, -2, 2, 4, 2, -2]
    gy: [0, -3.5, -3.5, 0, 3.5, 3.5]
states:
  - x
  - y
  - {name: heading, range: [-pi, pi], periodic: true}
controls:
  - {name: speed, bounds: [-1, 4]}
  - {name: turn, bounds: [-3, 3]}
dynamics: {x: speed*cos(heading), y: speed*sin(heading), heading: turn}
running_cost: 0.5*speed^2 + 0.25*turn^2
terminal_cost: 20*((x - gx)^2 + (y - gy)^2)
constraints:
  - hypot(x - other.x, y - other.y) >= 0.6
horizon: 4
start:
  mean: [4, 0, pi, 2, 3.5, -2*pi/3, -2, 3.5, -pi/3, -4, 0, 0, -2, -3.5, pi/3, 2, -3.5, 2*pi/3]
  std: 0.3
shock: {std: 0.5}
