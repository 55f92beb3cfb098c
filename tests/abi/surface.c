/* Reaches every type that crosses the ABI, for abidw to describe. */
#include <opdock/cpu.h>
#include <opdock/cuda.h>
#include <opdock/opdock.h>
#include <opdock/opencl.h>
#include <opdock/ops.h>
#include <opdock/plugin.h>

opdock_get_api_fn *get_api = opdock_get_api;
__typeof__(opdock_plugin_entry) *plugin_entry = opdock_plugin_entry;
opdock_cpu *cpu;
opdock_cuda *cuda;
opdock_opencl *opencl;
opdock_tag tag;
opdock_role role;
opdock_flag_type flag_type;
