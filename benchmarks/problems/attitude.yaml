name: attitude
description: A tumbling satellite with bounded torques turns to rest; its attitude is in modified Rodrigues parameters.
constants:
  J: [12, 20, 15]
states:
  - {name: s, size: 3}
  - {name: w, size: 3}
controls:
  - {name: torque, size: 3, bounds: [-1, 1]}
let:
  s_cross_w: "[s[1]*w[2] - s[2]*w[1], s[2]*w[0] - s[0]*w[2], s[0]*w[1] - s[1]*w[0]]"
  gyroscopic: "[(J[1] - J[2])*w[1]*w[2], (J[2] - J[0])*w[2]*w[0], (J[0] - J[1])*w[0]*w[1]]"
dynamics:
  s: ((1 - s @ s)*w + 2*s_cross_w + 2*(s @ w)*s) / 4
  w: (gyroscopic + torque) / J
running_cost: 10*s @ s + 10*w @ w + torque @ torque
horizon: infinite
start: {mean: 0, std: [0.3, 0.3, 0.3, 0.08, 0.08, 0.08]}
