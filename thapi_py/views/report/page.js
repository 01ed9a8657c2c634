// In an iframe with srcdoc, a link to a section would load the outer page into the frame.
"use strict";
for (const link of location.protocol === "about:" ? document.querySelectorAll("a[href^='#']") : []) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
