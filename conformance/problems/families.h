// For the tests of a back end: every family, and the problems that they make by hand.
#pragma once

#include "problems/activations.h"
#include "problems/family.h"
#include "problems/fusions.h"
#include "problems/softmax.h"
