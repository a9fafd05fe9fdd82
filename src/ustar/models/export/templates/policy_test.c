/* Checks a build of the policy against the server's answers. Run it on your target, with your flags:
 *     cc -std=c99 -O2 ${prefix}.c ${prefix}_test.c -lm && ./a.out
 */
#include "${prefix}.h"

#include <math.h>
#include <stdio.h>

#define CASES $cases
#define TOLERANCE $tolerance /* of a number's size or, if that is more, of its usual size */

/* For each case: t, x, the parameters; then u, the value and the status. */
static const double vectors[] = $vectors;

/* Of each control, and of the value. */
static const double usual[] = $usual;

int main(void) {
    static ${prefix}_work work;
    const double *row = vectors;
    double found[${PREFIX}_CONTROLS + 1];
    int failures = 0;
    for (int k = 0; k < CASES; k++) {
        const double *x = row + 1, *parameters = x + ${PREFIX}_STATES, *expected = parameters + ${PREFIX}_PARAMETERS;
        int status = ${prefix}_control(row[0], x, parameters, ${PREFIX}_HOLD, found, found + ${PREFIX}_CONTROLS, &work);
        int agrees = status == (int)expected[${PREFIX}_CONTROLS + 1];
        for (int j = 0; j <= ${PREFIX}_CONTROLS; j++) {
            agrees = agrees && fabs(found[j] - expected[j]) <= TOLERANCE * fmax(fabs(expected[j]), usual[j]);
        }
        if (!agrees) printf("case %d differs\n", k);
        failures += !agrees;
        row = expected + ${PREFIX}_CONTROLS + 2;
    }
    printf("%d of %d cases agree with the server\n", CASES - failures, CASES);
    return failures != 0;
}
