"use strict";
// Users' text is only ever read from attributes, and written as text.
const byId = (id) => document.getElementById(id);

function setUpTheViewer() {
  const viewer = byId("viewer");
  const outline = byId("viewer-outline");
  const wantsOutline = outline.querySelector("input");
  let views = [];
  let place = 0;

  function show(step) {
    place = (place + step + views.length) % views.length;
    const view = views[place];
    const { number, truth, role, label, heading } = view.dataset;
    const region = view.querySelector(".region");
    byId("viewer-title").textContent = role ? `Image ${number}, ${role}` : `Image ${number}`;
    byId("viewer-picture").src = view.querySelector("img").src;
    byId("viewer-picture").alt = `image ${number}`;
    byId("viewer-facts").textContent = [truth && `Truth: ${truth}.`, label && `${heading}: ${label}.`].join(" ").trim();
    byId("viewer-region").hidden = !(region && wantsOutline.checked);
    if (region) byId("viewer-region").src = region.src;
    byId("viewer-flip").hidden = views.length < 2;
    outline.hidden = !views.some((other) => other.querySelector(".region"));
  }

  document.addEventListener("click", (event) => {
    const view = event.target.closest("button.view");
    if (!view) return;
    views = [...view.closest(".views").querySelectorAll(".view")];
    place = views.indexOf(view);
    show(0);
    viewer.showModal();
  });
  viewer.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) show(step);
  });
  byId("viewer-flip").addEventListener("click", () => show(1));
  byId("viewer-close").addEventListener("click", () => viewer.close());
  wantsOutline.addEventListener("change", () => show(0));
}

function reviewOnThePage() {
  const review = JSON.parse(byId("cues").dataset.review);
  for (const card of document.querySelectorAll(".cue")) {
    const decision = card.querySelector("input:checked").value || null;
    const field = card.querySelector(".name input");
    const name = field.value.replace(/\p{Cc}/gu, " ").trim() || field.defaultValue;
    if (decision || name !== field.defaultValue || "reviewed" in card.dataset) {
      review.cues.push({ name, decision, definition: JSON.parse(card.dataset.definition) });
    }
  }
  return review;
}

function saveTheReview() {
  const review = reviewOnThePage();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`${JSON.stringify(review, null, 2)}\n`], { type: "application/json" }));
  link.download = "review.json";
  link.click();
  const count = review.cues.length;
  byId("saved").textContent = `Saved, with ${count} ${count === 1 ? "cue" : "cues"}. Give it as --review=review.json.`;
}

function openTheSectionsOnPaper() {
  let closed = [];
  window.addEventListener("beforeprint", () => {
    closed = [...document.querySelectorAll("details:not([open])")];
    closed.forEach((section) => { section.open = true; });
  });
  window.addEventListener("afterprint", () => closed.forEach((section) => { section.open = false; }));
}

setUpTheViewer();
openTheSectionsOnPaper();
byId("save")?.addEventListener("click", saveTheReview);
