#include "canvas.hpp"
#include "picture.hpp"
#include "text.hpp"

#include "platform/bytes.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

namespace berth::trace {

namespace {

constexpr double plot_left = 80, plot_width = 900, legend_left = plot_left + plot_width + 24;

std::string size_text(std::size_t bytes) { return core::readable(bytes); }

/// One of the two plots: events across, bytes up.
struct panel {
  canvas const& page;
  picture const& drawn;
  double top, height;
  std::size_t most_bytes;

  double x(std::size_t event) const {
    return plot_left + plot_width * static_cast<double>(event) / static_cast<double>(drawn.events);
  }
  double y(std::size_t bytes) const {
    return top + height * (1 - static_cast<double>(bytes) / static_cast<double>(most_bytes));
  }

  void legend_entry(std::size_t row, char const* colour, std::string const& markup) const {
    page.key(legend_left, top + 22 * static_cast<double>(row), colour, markup);
  }

  void mark_event(std::size_t event, char const* colour) const {
    page.out() << "<path d='M" << x(event) << ' ' << top << 'v' << height << "' stroke='" << colour
               << "' stroke-dasharray='4 3'/>\n";
  }

  void frame(char const* heading) const {
    page.text(plot_left, top - 10, heading, "font-weight='bold'");
    std::size_t const step = std::size_t{1} << core::floor_log2(std::max<std::size_t>(1, most_bytes / 3));
    for (std::size_t bytes = 0; bytes <= most_bytes; bytes += step) {
      page.out() << "<path d='M" << plot_left << ' ' << y(bytes) << 'h' << plot_width << "' stroke='#0002'/>\n";
      page.text(plot_left - 8, y(bytes) + 4, size_text(bytes), "text-anchor='end'");
    }
    mark_event(drawn.peak_event, "#000");
    if (drawn.misfit_event) mark_event(*drawn.misfit_event, "#d62728");
  }

  void event_axis() const {
    auto step = static_cast<std::size_t>(std::pow(10, std::floor(std::log10(static_cast<double>(drawn.events)))));
    if (step > 1 && drawn.events / step < 4) step /= 2;
    for (std::size_t event = 0; event < drawn.events; event += step) {
      page.text(x(event), top + height + 18, std::to_string(event), "text-anchor='middle'");
      auto const& time = drawn.curve[event * drawn.curve.size() / drawn.events].nanoseconds;
      std::ostringstream label;
      if (time) label << std::fixed << std::setprecision(1) << static_cast<double>(*time) / 1e6 << " ms";
      if (time) page.text(x(event), top + height + 34, label.str(), "text-anchor='middle' fill='#666'");
    }
    page.text(legend_left, top + height + 18, "allocations and frees so far");
  }

  void area(std::size_t picture::column::* bytes, char const* colour) const {
    page.out() << "<path fill='" << colour << "' d='M" << plot_left << ' ' << y(0);
    double columns_done = 0;
    for (auto const& each : drawn.curve) {
      page.out() << 'V' << y(each.*bytes) << 'H'
                 << plot_left + plot_width * ++columns_done / static_cast<double>(drawn.curve.size());
    }
    page.out() << 'V' << y(0) << "z'/>\n";
  }

  void block(picture::lifetime const& life, char const* colour, double least_size) const {
    if (life.block.address == 0) return;
    std::size_t const start = drawn.offset_of(life.block.address);
    double const upper = y(start + life.block.bytes);
    page.rectangle(x(life.block.born), upper, std::max(least_size, x(life.died) - x(life.block.born)),
                   std::max(least_size, y(start) - upper), colour);
  }

  void dust() const {
    double const across = plot_width / picture::dust_columns;
    double const down = height / picture::dust_rows;
    double at_y = top + height;
    for (auto const& row : drawn.dust) {
      at_y -= down;
      for (auto const* run = std::find(row.begin(), row.end(), true); run != row.end();) {
        auto const* end = std::find(run, row.end(), false);
        page.rectangle(plot_left + across * static_cast<double>(run - row.begin()), at_y,
                       across * static_cast<double>(end - run), down, "#dde3ea");
        run = std::find(end, row.end(), true);
      }
    }
  }
};

void draw_totals(panel const& on) {
  picture const& drawn = on.drawn;
  on.area(&picture::column::reserved_bytes, "#fdd9a0");
  on.area(&picture::column::live_bytes, "#4c86b8");
  on.frame("Live and reserved memory");
  on.legend_entry(0, "#fdd9a0", "reserved, peak " + size_text(drawn.peak_reserved_bytes));
  on.legend_entry(1, "#4c86b8", "live, peak " + size_text(drawn.peak_live_bytes));
  on.legend_entry(2, "#000", "dashed: the peak");
  if (drawn.misfit_event) on.legend_entry(3, "#d62728", "dashed: one that does not fit");
}

void draw_blocks(panel const& on) {
  picture const& drawn = on.drawn;
  constexpr char const* shades[] = {"#9dbfdd", "#7ea9cf", "#b7d1e7", "#6898c4"};
  on.dust();
  for (auto const& each : drawn.blocks) on.block(each, shades[each.block.born * 0x9E3779B97F4A7C15 >> 62], 0.6);
  on.frame("Blocks by address and lifetime");
  on.page.text(legend_left, on.top - 10,
               "Largest of " + std::to_string(drawn.blocks_at_peak) + " blocks at the peak", "font-weight='bold'");
  for (std::size_t i = 0; i < drawn.named.size(); ++i) {
    live_block const& block = drawn.named[i].block;
    on.block(drawn.named[i], named_colours.at(i), 4);
    on.legend_entry(i, named_colours.at(i),
                    size_text(block.bytes) + ": " +
                        (block.label.empty() ? "id " + std::to_string(block.id) : escaped(block.label, 22)));
  }
  on.legend_entry(drawn.named.size() + 1, shades[1], "other blocks");
  if (drawn.blocks.size() == picture::most_blocks)
    on.legend_entry(drawn.named.size() + 2, "#dde3ea", "many small or brief ones");
  on.event_axis();
}

}  // namespace

void write_svg(std::ostream& out, picture const& drawn, std::string const& title) {
  canvas const page{out, 1290, 720};
  panel const totals{page, drawn, 70, 200, std::max(drawn.peak_reserved_bytes, drawn.peak_live_bytes)};
  page.text(plot_left, 28, escaped(title, 80) + ": " + drawn.kind + " memory", "font-size='18'");
  draw_totals(totals);
  draw_blocks({page, drawn, 315, 360, drawn.address_bytes});
}

}  // namespace berth::trace
