/* Reads the nested layouts of a conversion request. */
#ifndef OPDOCK_SDK_NESTED_H
#define OPDOCK_SDK_NESTED_H

#include <opdock/sdk/layout.h>

/* Sets the plan's source, destination, threads and registers, or sets its refusal and returns
 * false. */
bool opdock_read_nested(opdock_conversion *plan, const opdock_conversion_request *request);

#endif
