name: ball_and_beam
description: A ball rolls to a mark on a beam that a motor tilts, and may not fall off.
constants: {g: 9.81, m: 0.11, J: 0.05, friction: 0.02, mark: 0.3}
states:
  - {name: r, range: [-0.5, 0.5]}
  - {name: v, range: [-1.5, 1.5]}
  - {name: angle, range: [-0.5, 0.5]}
  - {name: rate, range: [-3, 3]}
controls: [{name: torque, bounds: [-1.5, 1.5]}]
dynamics:
  r: v
  v: 5/7*(r*rate^2 - g*sin(angle))
  angle: rate
  rate: (torque - friction*rate - 2*m*r*v*rate - m*g*r*cos(angle))/(J + m*r^2)
running_cost: 20*(r - mark)^2 + angle^2 + 0.5*(torque - m*g*r)^2
constraints: ["-0.5 <= r <= 0.5"]
horizon: infinite
hold: 0.01
start: {low: [-0.4, -0.1, -0.05, -0.1], high: [0.2, 0.1, 0.05, 0.1]}
shock: {std: [0.03, 0.15, 0.02, 0.3]}
