name: drone
description: A planar drone flies to a spot near a wall, above the floor.
constants: {g: 9.81, m: 0.5, J: 0.004, arm: 0.15}
states: [x, z, pitch, vx, vz, rate]
controls: [{name: left, bounds: [0, 5]}, {name: right, bounds: [0, 5]}]
dynamics:
  x: vx
  z: vz
  pitch: rate
  vx: -(left + right)*sin(pitch)/m
  vz: (left + right)*cos(pitch)/m - g
  rate: arm*(right - left)/J
running_cost: 4*(x - 1.8)^2 + 4*(z - 0.3)^2 + pitch^2 + 0.05*rate^2 + 0.5*((left - m*g/2)^2 + (right - m*g/2)^2)
terminal_cost: 5*((x - 1.8)^2 + (z - 0.3)^2 + vx^2 + vz^2)
constraints: ["-2 <= x <= 2", "z >= 0"]
horizon: 3
hold: 0.01
start: {mean: [-1, 1.5, 0, 0, 0, 0], std: [0.3, 0.3, 0.1, 0.3, 0.3, 0.3]}
shock: {std: [0.05, 0.05, 0.1, 0.3, 0.3, 0.5]}
