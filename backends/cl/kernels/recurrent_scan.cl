{# The frame of a kernel in which one work-group takes one sample through all its steps.
 #
 # The state, and what a step needs besides, lie in `memory`: local if it fits, else the sample's
 # part of `scratch`. On a CPU the work-group is one item, and needs no barriers.
 #}
{% if cpu %}
#define ITEM 0
#define ITEMS 1
#define SYNC
#define SHARED global
/* PoCL 7 puts barriers into loops that all items are sure to run, and then compiles for ever. */
#define BEGIN if (get_local_id(0)) return
{% else %}
#define BEGIN
#define ITEM (int)get_local_id(0)
#define ITEMS (int)get_local_size(0)
  {% if local_size %}
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define SHARED local
  {% else %}
/* Arguments are `restrict`, which would let a compiler keep a value across a barrier. */
#define SYNC barrier(CLK_GLOBAL_MEM_FENCE)
#define SHARED volatile global
  {% endif %}
{% endif %}
#define EACH(index, count) for (int index = ITEM; index < (count); index += ITEMS)

{% if local_size %}
#define MEMORY local {{ sum }} memory[{{ local_size }}]
{% else %}
#define MEMORY SHARED {{ sum }} *const memory = scratch + sample * scratch_size
{% endif %}
#define LENGTH {{ "clamp(" ~ lengths.load("sample") ~ ", 0, steps)" if masked else "steps" }}
#define STEP(turn) (backwards ? length - 1 - (turn) : (turn))

{% for name, text in activations %}
#define {{ name | upper }}(x) ({{ text }})
{% endfor %}
