/* Builds descriptors of cuDNN's backend API. After a step fails, the later ones do nothing. */
#ifndef OPDOCK_CUDNN_DESCRIPTORS_H
#define OPDOCK_CUDNN_DESCRIPTORS_H

#include "library.h"

typedef cudnnBackendDescriptor_t descriptor;

enum { MAX_DESCRIPTORS = 96 };

/* Owns what it has made. */
struct builder {
    cudnnStatus_t status;
    int count;
    descriptor made[MAX_DESCRIPTORS];
};

descriptor make(struct builder *builder, cudnnBackendDescriptorType_t type);
void set(struct builder *builder, descriptor target, cudnnBackendAttributeName_t name,
         cudnnBackendAttributeType_t type, int64_t count, const void *values);
/* Sets an attribute that is one descriptor, unless that is NULL. */
void attach(struct builder *builder, descriptor target, cudnnBackendAttributeName_t name,
            descriptor value);
/* Returns how many elements it got. */
int64_t get(struct builder *builder, descriptor target, cudnnBackendAttributeName_t name,
            cudnnBackendAttributeType_t type, int64_t capacity, void *values);
descriptor finalize(struct builder *builder, descriptor target);
/* Destroys all but the first `kept`, the latest first. */
void destroy_after(struct builder *builder, int kept);

#endif
