#include "descriptors.h"

descriptor make(struct builder *builder, cudnnBackendDescriptorType_t type) {
    descriptor made = NULL;
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status = builder->count < MAX_DESCRIPTORS
                              ? cudnn.BackendCreateDescriptor(type, &made)
                              : CUDNN_STATUS_INTERNAL_ERROR;
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->made[builder->count++] = made;
    return made;
}

void set(struct builder *builder, descriptor target, cudnnBackendAttributeName_t name,
         cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status = cudnn.BackendSetAttribute(target, name, type, count, values);
}

void attach(struct builder *builder, descriptor target, cudnnBackendAttributeName_t name,
            descriptor value) {
    if (value)
        set(builder, target, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &value);
}

int64_t get(struct builder *builder, descriptor target, cudnnBackendAttributeName_t name,
            cudnnBackendAttributeType_t type, int64_t capacity, void *values) {
    int64_t count = 0;
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status = cudnn.BackendGetAttribute(target, name, type, capacity, &count, values);
    if (builder->status != CUDNN_STATUS_SUCCESS)
        return 0;
    return count < capacity ? count : capacity;
}

descriptor finalize(struct builder *builder, descriptor target) {
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status = cudnn.BackendFinalize(target);
    return target;
}

void destroy_after(struct builder *builder, int kept) {
    while (builder->count > kept)
        cudnn.BackendDestroyDescriptor(builder->made[--builder->count]);
}
