name: crossing
description: Two cars near a crossing, each minding only its own cost. The second fears a near miss four times as much.
agents:
  count: 2
  play: nash
  constants: {caution: [15, 60]}
states: [s, v]  # metres past the middle of the crossing, along its own road; speed
controls:
  - {name: a, bounds: [-5, 2.5]}
constants: {cruise: 10, berth: 5}
dynamics: {s: v, v: a}
running_cost: a^2 + 0.5*(v - cruise)^2
pair_cost: 4*caution*exp(-(s^2 + other.s^2)/(2*berth^2))
horizon: 5
start: {mean: [-24, 10, -27, 10], std: [0.7, 0.2, 0.7, 0.2]}
shock: {std: [0.5, 0.5, 0.5, 0.5]}
