name: wall
description: A carriage with a fast motor lag must stop just short of a wall; millimetres, newtons and seconds.
constants: {mass: 4, lag: 0.004}
states: [position, speed, force]
controls:
  - {name: command, bounds: [-12, 12]}
dynamics:
  position: speed
  speed: 1000*force/mass
  force: (command - force)/lag
running_cost: 1e-4*(position - 500)^2 + 0.02*command^2
terminal_cost: 1e-3*(position - 500)^2 + 1e-5*speed^2
constraints:
  - position <= 505
horizon: 1.5
start: {mean: [0, 200, 0], std: [80, 200, 1]}
