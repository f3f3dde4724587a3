# Puts the page's sources together, as the string `report_page` in report_sources.hpp.
function(berth_embed_report folder)
  set(page_folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page)
  set(scripts text.js table.js plot.js lines.js map.js flame.js main.js)
  set(script "")
  foreach(name ${scripts})
    file(READ ${page_folder}/${name} part)
    string(APPEND script "${part}")
  endforeach()
  file(READ ${page_folder}/style.css style)
  file(READ ${page_folder}/page.html page)
  string(CONFIGURE "${page}" page @ONLY)
  file(CONFIGURE OUTPUT ${folder}/report_sources.hpp @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace berth::cli {
inline constexpr std::string_view report_page = R"page(@page@)page";
}
]])
  list(TRANSFORM scripts PREPEND ${page_folder}/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts} ${page_folder}/style.css
                                         ${page_folder}/page.html)
endfunction()
