"use strict";

// Names reach the page through textContent and attributes only, never as markup.
function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

// The controls have autocomplete="off": after Back, a browser would restore them, and tell no script.
// Offers the widget's models and example images, and calls show(model, example) on every choice.
function choose(widget, show) {
  const models = JSON.parse(widget.querySelector("script").textContent);
  const select = widget.querySelector("select");
  const strip = widget.querySelector(".examples");
  let chosen = 0;

  function pick(place) {
    const model = models[select.selectedIndex];
    chosen = Math.min(place, model.examples.length - 1);
    [...strip.children].forEach((button, each) => button.setAttribute("aria-pressed", each === chosen));
    show(model, model.examples[chosen]);
  }

  function offerExamples() {
    strip.replaceChildren(...models[select.selectedIndex].examples.map((example, place) => {
      const button = element("button", {type: "button", title: example.name, onclick: () => pick(place)});
      button.append(element("img", {src: example.input, alt: example.name}));
      return button;
    }));
    pick(chosen);
  }

  select.append(...models.map(model => element("option", {textContent: model.name})));
  select.onchange = offerExamples;
  offerExamples();
}

function slider(widget) {
  const [canvas, strip] = widget.querySelectorAll("canvas");
  const [dimension, offset] = widget.querySelectorAll("input");
  const [dimensionText, offsetText] = widget.querySelectorAll("output");
  const sheet = new Image();  // a row for each dimension, a column for each offset
  let model;

  function draw() {
    const {width, height, offsets} = model;
    const top = dimension.value * height;
    Object.assign(canvas, {width, height});
    Object.assign(strip, {width: width * offsets.length, height});
    canvas.getContext("2d").drawImage(sheet, -offset.value * width, -top);
    strip.getContext("2d").drawImage(sheet, 0, -top);
    dimensionText.value = `${Number(dimension.value) + 1} of ${model.dimensions}`;
    const amount = offsets[offset.value];
    offsetText.value = (amount > 0 ? "+" : amount < 0 ? "−" : "") + Math.abs(amount).toFixed(2);
    dimension.setAttribute("aria-valuetext", dimensionText.value);
    offset.setAttribute("aria-valuetext", offsetText.value);
  }

  sheet.onload = dimension.oninput = offset.oninput = draw;
  choose(widget, (chosen, example) => {
    dimension.max = chosen.dimensions - 1;
    offset.max = chosen.offsets.length - 1;
    if (!model) offset.value = chosen.offsets.indexOf(0);
    model = chosen;
    widget.querySelector("figcaption").textContent = `From the capsule of “${example.capsule}”`;
    sheet.src = example.sheet;
  });
}

function couplings(widget) {
  const heat = widget.querySelector(".heat");
  choose(widget, (model, example) => {
    const top = Math.max(...example.scores);
    const range = model.largest - model.smallest;
    const isUniform = range < 1e-6;
    heat.style.setProperty("--children", model.children.length);
    heat.replaceChildren(...example.couplings.flatMap((row, parent) => {
      const name = example.parents[parent];
      const className = example.scores[parent] === top ? "top" : "";
      const cells = row.map((value, child) => {
        const cell = element("i", {title: `child ${model.children[child]} to ${name}: ${value}`});
        cell.style.background = model.colour;
        cell.style.opacity = isUniform ? 0.3 : (value - model.smallest) / range;
        return cell;
      });
      const score = element("span", {textContent: example.scores[parent].toFixed(2), className});
      return [element("span", {textContent: name, className}), ...cells, score];
    }));
    const children = model.children.length < model.all_children
      ? `the ${model.children.length} of ${model.all_children} child capsules that vary most between these images`
      : "child capsules";
    const rows = example.parents.length < model.classes ? `its ${example.parents.length} highest classes` : "classes";
    const digits = Math.max(3, Math.ceil(-Math.log10(range)) + 1);
    const scale = isUniform
      ? `Every coupling is ${model.largest.toPrecision(2)}`
      : `White is ${model.smallest.toFixed(digits)}, full colour is ${model.largest.toFixed(digits)}`;
    widget.querySelector(".caption").textContent =
      `Couplings for an image of “${example.name}”. Rows are ${rows}, with their scores on the right; columns are ` +
      `${children}. ${scale}, and uniform would be ${(1 / model.classes).toPrecision(2)}.`;
  });
}

// MLflow's preview shows the page in a frame that may go to no address, not even a place on the same page.
if (location.protocol === "blob:" || location.protocol === "about:") {
  for (const link of document.querySelectorAll("a[href]")) {
    const address = link.getAttribute("href");
    if (address.startsWith("#")) {
      link.onclick = () => (document.getElementById(address.slice(1))?.scrollIntoView(), false);
    } else {
      link.replaceWith(`Open ${decodeURIComponent(address)} in the list of files`);
    }
  }
}

for (const [name, start] of Object.entries({slider, couplings})) {
  const widget = document.getElementById(name);
  if (widget) start(widget);
}
