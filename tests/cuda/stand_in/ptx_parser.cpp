#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "tests/cuda/stand_in/ptx_kernel.hpp"

namespace berth::stand_in {
namespace {

using Op = Instruction::Op;
using Words = std::vector<std::string>;

void expect(bool holds) { require(holds, invalid_ptx, "PTX that the stand-in cannot read"); }

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (std::size_t at = 0; (at = text.find_first_not_of(separators, at)) != std::string_view::npos;
       at += words.back().size())
    words.emplace_back(text.substr(at, text.find_first_of(separators, at) - at));
  return words;
}

PtxType type_named(const std::string& name) {
  expect(name.size() > 1 && std::string_view("busf").find(name[0]) != std::string_view::npos &&
         std::isdigit(name[1]) != 0);
  return {name[0], static_cast<unsigned>(std::stoul(name.substr(1)))};
}

class Parser {
 public:
  PtxKernel parse(std::string_view text) {
    const std::size_t open = text.find('(');
    const std::size_t close = text.find(')');
    const std::size_t body = text.find('{', close);
    expect(open < close && body != std::string_view::npos);
    kernel_.name = split(text.substr(0, open), " \n").back();
    kernel_.values.assign(PtxKernel::special_count, 1);
    for (const std::string& parameter : split(text.substr(open + 1, close - open - 1), ","))
      add_parameter(parameter);
    for (const std::string& line : split(text.substr(body + 1, text.rfind('}') - body - 1), "\n"))
      add_line(line.substr(0, line.find("//")));
    kernel_.code.emplace_back();
    for (const auto& [from, label] : branches_) {
      expect(labels_.contains(label));
      kernel_.code[from].offset = labels_[label];
    }
    return kernel_;
  }

 private:
  void add_parameter(const std::string& text) {
    const Words words = split(text, " []");
    const bool is_array = text.find('[') != std::string::npos;
    const std::size_t bytes =
        is_array ? std::stoul(words.back()) : type_named(words.at(1).substr(1)).bits / 8;
    const PtxKernel::Parameter last =
        kernel_.parameters.empty() ? PtxKernel::Parameter() : kernel_.parameters.back();
    kernel_.parameters.push_back({align_up(last.offset + last.bytes, 8), bytes});
    places_[words[words.size() - (is_array ? 2 : 1)]] = add_value(kernel_.parameters.back().offset);
  }

  void add_line(const std::string& line) {
    Words words = split(line, " ,;{}");
    if (words.empty()) return;
    if (words[0].ends_with(':')) {
      labels_[words[0].substr(0, words[0].size() - 1)] = kernel_.code.size();
    } else if (words[0] == ".reg") {
      for (std::size_t i = 2; i < words.size(); ++i) places_[words[i]] = add_value(0);
    } else {
      add_instruction(std::move(words));
    }
  }

  void add_instruction(Words words) {
    Instruction instruction;
    if (words[0].starts_with('@')) {
      instruction.guard = place_of(words[0].substr(1));
      words.erase(words.begin());
    }
    decode(words[0], instruction);
    words.erase(words.begin());
    if (instruction.op == Op::branch)
      branches_.emplace_back(kernel_.code.size(), std::exchange(words, {}).at(0));
    std::stable_partition(words.begin(), words.end(),
                          [](const std::string& word) { return word.starts_with('['); });
    expect(words.size() <= instruction.operands.size());
    for (std::size_t i = 0; i < words.size(); ++i) {
      const Words parts = split(words[i], "[+]");
      instruction.operands[i] = place_of(parts[0]);
      if (parts.size() > 1) instruction.offset = std::stoull(parts[1]);
    }
    kernel_.code.push_back(instruction);
  }

  static void decode(const std::string& opcode, Instruction& instruction) {
    // Never destroyed, since a static destructor may load a kernel.
    static const auto& known = *new std::map<std::string, Op>{{"ld.param", Op::load_parameter},
                                                              {"ld.global", Op::load},
                                                              {"ld.global.v2", Op::load},
                                                              {"st.global", Op::store},
                                                              {"st.global.v2", Op::store},
                                                              {"mov", Op::move},
                                                              {"cvta.to.global", Op::move},
                                                              {"cvt", Op::convert},
                                                              {"cvt.rn", Op::convert},
                                                              {"cvt.rzi", Op::convert},
                                                              {"add", Op::add},
                                                              {"sub", Op::subtract},
                                                              {"mul.lo", Op::multiply},
                                                              {"mul.wide", Op::multiply},
                                                              {"mad.lo", Op::multiply_add},
                                                              {"mad.wide", Op::multiply_add},
                                                              {"shr", Op::shift_right},
                                                              {"min", Op::least},
                                                              {"max", Op::most},
                                                              {"setp.eq", Op::is_equal},
                                                              {"setp.ne", Op::is_unequal},
                                                              {"setp.neu", Op::is_unequal},
                                                              {"setp.lt", Op::is_less},
                                                              {"setp.le", Op::is_at_most},
                                                              {"setp.ge", Op::is_at_least},
                                                              {"setp.nan", Op::is_nan},
                                                              {"selp", Op::select},
                                                              {"bra", Op::branch},
                                                              {"ret", Op::stop}};
    std::string name = opcode;
    const auto take_type = [&] {
      const PtxType type = type_named(name.substr(name.rfind('.') + 1));
      name.erase(name.rfind('.'));
      return type;
    };
    if (name.find('.') != std::string::npos) instruction.type = instruction.source = take_type();
    if (name.starts_with("cvt.")) instruction.type = take_type();
    expect(known.contains(name));
    instruction.op = known.at(name);
    if (name.ends_with(".wide")) instruction.type.bits *= 2;
    if (name.ends_with(".v2")) instruction.width = 2;

    // It knows one rounding for each conversion, and only the comparisons of floats that are true of NaN.
    const bool from_float = instruction.source.family == 'f';
    const bool to_float = instruction.type.family == 'f';
    if (instruction.op == Op::convert) {
      const bool is_exact =
          from_float == to_float && (!to_float || instruction.type.bits > instruction.source.bits);
      expect(name == std::string("cvt") + (is_exact ? "" : ".r") + (!is_exact && to_float ? "n" : "") +
                         (from_float && !to_float ? "zi" : ""));
    } else if (from_float) {
      expect(name == "setp.neu" || name == "setp.nan" || name == "ld.global" || name == "st.global");
    }
  }

  std::uint16_t place_of(const std::string& word) {
    if (const auto found = places_.find(word); found != places_.end()) return found->second;
    if (word.starts_with("0f") || word.starts_with("0d"))
      return add_value(std::stoull(word.substr(2), nullptr, 16));
    expect(word[0] == '-' || std::isdigit(word[0]) != 0);
    return add_value(static_cast<std::uint64_t>(std::stoll(word)));
  }

  std::uint16_t add_value(std::uint64_t value) {
    kernel_.values.push_back(value);
    return static_cast<std::uint16_t>(kernel_.values.size() - 1);
  }

  PtxKernel kernel_;
  std::map<std::string, std::uint16_t> places_{{"%tid.x", PtxKernel::thread},
                                               {"%ntid.x", PtxKernel::threads},
                                               {"%ctaid.x", PtxKernel::block},
                                               {"%nctaid.x", PtxKernel::blocks}};
  std::map<std::string, std::size_t> labels_;
  std::vector<std::pair<std::size_t, std::string>> branches_;
};

}  // namespace

PtxKernel parse_ptx(std::string_view text) { return Parser().parse(text); }

}  // namespace berth::stand_in
