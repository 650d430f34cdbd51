{# PoCL's library moves and converts a vector in pieces, and rounds one in a dozen instructions. Its
   built-ins are macros for names that start with _cl_, so these can take their place. #}
#if defined(__clang__) && defined(POCL_DEVICE_ADDRESS_BITS) && defined(vload16) && defined(vstore16)
/* LLVM splits a 512-bit vector in two, unless the function or one inlined into it asks not to. */
static inline __attribute__((always_inline, min_vector_width(512))) void use_whole_registers(void) {}
{% for w in (4, 8, 16) %}
#undef vload{{ w }}
#define vload{{ w }}(index, pointer) ({ \
    use_whole_registers(); \
    __typeof__(_cl_vload{{ w }}(0, pointer)) loaded_; \
    __builtin_memcpy(&loaded_, (pointer) + {{ w }} * (index), sizeof loaded_); \
    loaded_; })
#undef vstore{{ w }}
#define vstore{{ w }}(value, index, pointer) ({ \
    use_whole_registers(); \
    const __typeof__(_cl_vload{{ w }}(0, pointer)) stored_ = (value); \
    __builtin_memcpy((pointer) + {{ w }} * (index), &stored_, sizeof stored_); })
  {% for type in ("char", "uchar", "short", "ushort", "int", "uint", "long", "float") %}
#undef convert_{{ type }}{{ w }}
#define convert_{{ type }}{{ w }}(value) __builtin_convertvector((value), {{ type }}{{ w }})
  {% endfor %}
{% endfor %}
#if __has_builtin(__builtin_elementwise_roundeven) && defined(__SSE4_1__)
#undef rint
#define rint __builtin_elementwise_roundeven
#endif
#endif

/* PoCL takes the address of several halves to be aligned as a vector's, which it need not be. */
#if defined(__clang__) && defined(POCL_DEVICE_ADDRESS_BITS) && defined(vload_half16) && defined(vstore_half16)
{% for w in (4, 8, 16) %}
#undef vload_half{{ w }}
#define vload_half{{ w }}(index, pointer) ({ \
    ushort{{ w }} loaded_; \
    __builtin_memcpy(&loaded_, (pointer) + {{ w }} * (index), sizeof loaded_); \
    _cl_vload_half{{ w }}(0, (private const half *)&loaded_); })
#undef vstore_half{{ w }}
#define vstore_half{{ w }}(value, index, pointer) ({ \
    ushort{{ w }} stored_; \
    _cl_vstore_half{{ w }}(value, 0, (private half *)&stored_); \
    __builtin_memcpy((pointer) + {{ w }} * (index), &stored_, sizeof stored_); })
{% endfor %}
#endif

/* One huge or infinite lane makes PoCL reduce every lane's angle in a way that fails small ones. */
#if defined(__clang__) && defined(POCL_DEVICE_ADDRESS_BITS)
#define HUGE_ANGLES_APART(function, angle) ({ \
    const __typeof__(angle) angle_ = (angle), small_ = fabs(angle_) < 0x1p23f ? angle_ : (__typeof__(angle))0.0f; \
    const __typeof__(angle) usual_ = function(small_); \
    any((small_ != angle_) << 31) ? (small_ != angle_ ? function(angle_) : usual_) : usual_; })
{% for name in ("sin", "cos", "tan") %}
#ifdef {{ name }}
#undef {{ name }}
#define {{ name }}(angle) HUGE_ANGLES_APART(_cl_{{ name }}, angle)
#endif
{% endfor %}
#endif
