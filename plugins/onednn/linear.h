#ifndef OPDOCK_ONEDNN_LINEAR_H
#define OPDOCK_ONEDNN_LINEAR_H

#include <opdock/plugin.h>

extern const opdock_impl linear_impl;

#endif
