{# A warpgroup's share of a tile: `item_rows` blocks of 64 rows from `own_row`, by all `lines` columns.

   A stage holds the tile's rows of data and then its columns of weights, 128 bytes of each. Columns
   are shuffled within each 32, so that an item's sums are eight neighbours. #}
{% set each = item_rows * 2 %}
#define EACH_SUM UNROLL for (int i = 0; i < {{ item_rows }}; i++) UNROLL for (int n = 0; n < {{ lines // 2 }}; n++)
#define DECLARE_SUMS {{ sum }} sums[{{ item_rows }}][{{ lines // 2 }}]; EACH_SUM sums[i][n] = 0
#define MULTIPLY_STAGE(first) \
    BEGIN_PRODUCTS; \
    UNROLL for (int i = 0; i < {{ item_rows }}; i++) \
        multiply_lines(sums[i], (first) + (own_row + i * 64) * 8, (first) + {{ threads_m * item_rows * 512 }}); \
    COMMIT_PRODUCTS
#define AWAIT_SUMS AWAIT_PRODUCTS(0); EACH_SUM SETTLE(sums[i][n])

#define SUM(n, j) sums[(n) % {{ each }} / 2][(n) / {{ each }} * 16 + (j) / 2 * 4 + (n) % 2 * 2 + (j) % 2]
#define FRAGMENT(n) ({{ sum }}8)({% for j in range(8) %}SUM(n, {{ j }}){{ ", " if not loop.last }}{% endfor %})
#define ROW_OF(n) (first_row + own_row + (n) % {{ each }} / 2 * 64 + item % 128 / 32 * 16 + item % 32 / 4 + (n) % 2 * 8)
#define COLUMN_OF(n) (first_column + (n) / {{ each }} * 32 + item % 4 * 8)
