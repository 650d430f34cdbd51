{# What any kernel may call. #}
#define INLINE static inline __attribute__((always_inline))

{% include "maths.cl" %}
