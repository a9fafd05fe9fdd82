/* A feedback policy, exported by ustar. It needs C99 and math.h, uses no heap, and keeps no state. */
#ifndef ${PREFIX}_H
#define ${PREFIX}_H

#ifdef __cplusplus
extern "C" {
#endif

#define ${PREFIX}_STATES $states
#define ${PREFIX}_CONTROLS $controls
#define ${PREFIX}_PARAMETERS $parameters
#define ${PREFIX}_HORIZON $horizon
#define ${PREFIX}_HOLD $hold /* how long each control is meant to be held */

#define ${PREFIX}_SOURCE $source
#define ${PREFIX}_CHECKSUM $checksum /* of that version's file */

/* The order of x, u and the parameters. */
#define ${PREFIX}_STATE_NAMES $x_names
#define ${PREFIX}_CONTROL_NAMES $u_names
#define ${PREFIX}_PARAMETER_NAMES $parameter_names

typedef enum {
    ${PREFIX}_INVALID = -1, /* a number is not finite, or t or hold is out of range; u is the allowed control nearest 0 */
    ${PREFIX}_TRUSTED = $trusted, /* the policy was checked and found good around this state */
    ${PREFIX}_UNTRUSTED = $untrusted, /* it was not; this is the best control at hand */
    ${PREFIX}_INFEASIBLE = $infeasible /* a constraint is broken or cannot be kept, and this control breaks it least */
} ${prefix}_status;

/* Room to compute in. It needs no initial value. Give each thread its own. */
typedef struct {
    double numbers[$scratch];
} ${prefix}_work;

/* Writes the control to u, which is finite and within its bounds, and the cost to go to value.
 * parameters may be NULL for their defaults, and value may be NULL. hold is how long u will be held.
 * No two of the arrays may overlap. */
${prefix}_status ${prefix}_control(
    double t, const double *x, const double *parameters, double hold, double *u, double *value, ${prefix}_work *work);

#ifdef __cplusplus
}
#endif
#endif
