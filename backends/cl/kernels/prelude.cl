{# What every program starts with: its arguments, the loop over indices, and the maths. #}
{% set offsets = pointers | length + asserts %}
{% set words = offsets + numbers | length + numbers | selectattr(1, "in", ("long", "ulong")) | list | length %}
typedef struct {
{% for name, type in numbers %}
    {{ type }} {{ name }};
{% endfor %}
    int offsets[{{ offsets + words % 2 }}];
} Arguments;

#define KERNEL_NAMED {{ kernel_name }}( \
{% for name, type in pointers %}
    global {{ type }} *restrict {{ name }}_buffer, \
{% endfor %}
    {{ "global int *status, " if asserts }}const Arguments arguments)
#define KERNEL kernel void KERNEL_NAMED
#define KERNEL_OF(x, y, z) kernel __attribute__((reqd_work_group_size(x, y, z))) void KERNEL_NAMED

#define ARGUMENTS \
{% for name, type in pointers %}
    global {{ type }} *const {{ name }} = {{ name }}_buffer + arguments.offsets[{{ loop.index0 }}]; \
{% endfor %}
{% for name, type in numbers %}
    const {{ type }} {{ name }} = arguments.{{ name }}; \
{% endfor %}

/* Declares an array in local memory, in a way that `merged.cl` can redefine. */
#define LOCAL(type, name, count) local type name[count]
#define ALIGNED_LOCAL(type, name, count) local type name[count] __attribute__((aligned(1024)))

/* Before this, a kernel that has it reads only constants and writes no tensor. `merged.cl` then lets
   that part overlap the launch before. All of a work-group's items must reach it. */
#define AWAIT_INPUTS

#define FAIL_ASSERTION atomic_xchg(status, arguments.offsets[{{ pointers | length }}])

{% if cpu %}
/* Each work-item takes a stretch of neighbouring indices. */
#define EACH_START(item) (int)((long)each_count * (item) / (int)get_global_size(0))
#define FOR_EACH(index) \
    for (int index = EACH_START((int)get_global_id(0)), \
         each_end = EACH_START((int)get_global_id(0) + 1); index < each_end; index++)
{% else %}
#define FOR_EACH(index) for (int index = get_global_id(0); index < each_count; index = each_count)
{% endif %}

{% include "common.cl" %}
