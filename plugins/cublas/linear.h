#ifndef OPDOCK_CUBLAS_LINEAR_H
#define OPDOCK_CUBLAS_LINEAR_H

#include <opdock/plugin.h>

enum { FLAG_WORKSPACE_BYTES };

extern const opdock_impl linear_impl;

#endif
