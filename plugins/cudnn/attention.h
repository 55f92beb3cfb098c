#ifndef OPDOCK_CUDNN_ATTENTION_H
#define OPDOCK_CUDNN_ATTENTION_H

#include <opdock/plugin.h>

enum { FLAG_LEAST_QUERIES };

extern const opdock_impl attention_impl;

#endif
